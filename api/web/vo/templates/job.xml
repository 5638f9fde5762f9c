<?xml version="1.0" encoding="UTF-8"?>
<uws:{{ resource or "job" }} xmlns:uws="http://www.ivoa.net/xml/UWS/v1.0" xmlns:xlink="http://www.w3.org/1999/xlink"
    xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"{% if not resource %} version="1.1"{% endif %}>
{% if not resource %}
  <uws:jobId>{{ job.id }}</uws:jobId>
  {% if job.parameters.RUNID %}<uws:runId>{{ job.parameters.RUNID }}</uws:runId>{% endif %}
  <uws:ownerId xsi:nil="true"/>
  <uws:phase>{{ job.phase }}</uws:phase>
  <uws:quote xsi:nil="true"/>
  {% for tag, timestamp in (("creationTime", job.created_at), ("startTime", job.started_at), ("endTime", job.ended_at)) %}
  {% if timestamp %}<uws:{{ tag }}>{{ timestamp.strftime(time_format) }}</uws:{{ tag }}>{% else %}<uws:{{ tag }} xsi:nil="true"/>{% endif %}
  {% endfor %}
  <uws:executionDuration>{{ job.timeout_seconds }}</uws:executionDuration>
  <uws:destruction>{{ job.expires_at.strftime(time_format) }}</uws:destruction>
  <uws:parameters>
{% endif %}
{% for name, value in job.parameters.items() if resource != "results" %}
    <uws:parameter id="{{ name.lower() }}">{{ value }}</uws:parameter>
{% endfor %}
{% if not resource %}</uws:parameters><uws:results>{% endif %}
{% if job.phase == "COMPLETED" and resource != "parameters" %}
    <uws:result id="result" xlink:href="{{ base_url }}/async/{{ job.id }}/results/result"/>
{% endif %}
{% if not resource %}
  </uws:results>
  {% if job.phase == "ERROR" %}
  <uws:errorSummary type="fatal" hasDetail="true"><uws:message>{{ job.error }}</uws:message></uws:errorSummary>
  {% endif %}
{% endif %}
</uws:{{ resource or "job" }}>
