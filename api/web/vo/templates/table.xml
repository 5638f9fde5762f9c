<name>{{ table.table_name }}</name><description>{{ table.description }}</description>
{% for column in columns_by_table.get(table.table_name, ()) %}
<column std="{{ "true" if column.std else "false" }}">
  <name>{{ column.column_name }}</name>
  {% for key in ("description", "unit", "ucd") if column.get(key) %}<{{ key }}>{{ column[key] }}</{{ key }}>{% endfor %}
  <dataType xsi:type="vs:VOTableType"{% if column.arraysize %} arraysize="{{ column.arraysize }}"{% endif %}{% if column.xtype %} extendedType="{{ column.xtype }}"{% endif %}>{{ column.datatype }}</dataType>
  {% if column.indexed %}<flag>indexed</flag>{% endif %}<flag>principal</flag>
</column>
{% endfor %}
{% for key in foreign_keys if key.from_table == table.table_name and columns_by_table %}
<foreignKey>
  <targetTable>{{ key.target_table }}</targetTable>
  <fkColumn><fromColumn>{{ key.from_column }}</fromColumn><targetColumn>{{ key.target_column }}</targetColumn></fkColumn>
</foreignKey>
{% endfor %}
