<?xml version="1.0" encoding="UTF-8"?>
<vosi:{{ "table" if requested_table else "tableset" }} xmlns:vosi="http://www.ivoa.net/xml/VOSITables/v1.0"
    xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xmlns:vs="http://www.ivoa.net/xml/VODataService/v1.1">
{% if requested_table %}
  {% with table = requested_table %}{% include "table.xml" %}{% endwith %}
{% else %}
  {% for schema in schemas %}
  <schema>
    <name>{{ schema.schema_name }}</name><description>{{ schema.description }}</description>
    {% for table in tables if table.schema_name == schema.schema_name %}
    <table>{% include "table.xml" %}</table>
    {% endfor %}
  </schema>
  {% endfor %}
{% endif %}
</vosi:{{ "table" if requested_table else "tableset" }}>
