<?xml version="1.0" encoding="UTF-8"?>
<vosi:capabilities xmlns:vosi="http://www.ivoa.net/xml/VOSICapabilities/v1.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xmlns:tr="http://www.ivoa.net/xml/TAPRegExt/v1.0" xmlns:vs="http://www.ivoa.net/xml/VODataService/v1.1"
    xmlns:vr="http://www.ivoa.net/xml/VOResource/v1.0">
  <capability standardID="ivo://ivoa.net/std/TAP" xsi:type="tr:TableAccess">
    <interface role="std" xsi:type="vs:ParamHTTP" version="1.1"><accessURL use="base">{{ base_url }}</accessURL></interface>
    <language>
      <name>ADQL</name>
      <version ivo-id="ivo://ivoa.net/std/ADQL#v2.0">2.0</version>
      <languageFeatures type="ivo://ivoa.net/std/TAPRegExt#features-adqlgeo">
        {% for function_name in ("POINT", "CIRCLE", "CONTAINS", "INTERSECTS", "DISTANCE", "COORD1", "COORD2") %}
        <feature><form>{{ function_name }}</form></feature>
        {% endfor %}
      </languageFeatures>
    </language>
    {% for suffix, media_type in media_types.items() %}
    <outputFormat><mime>{{ media_type }}</mime><alias>{{ "votable" if suffix == "vot" else suffix }}</alias></outputFormat>
    {% endfor %}
    <retentionPeriod><default>{{ retention_seconds }}</default><hard>{{ retention_seconds }}</hard></retentionPeriod>
    <executionDuration><default>{{ timeout_seconds }}</default><hard>{{ timeout_seconds }}</hard></executionDuration>
    <outputLimit><default unit="row">{{ default_row_limit }}</default><hard unit="row">{{ max_row_limit }}</hard></outputLimit>
  </capability>
  {% for standard, path in (("capabilities", "capabilities"), ("availability", "availability"), ("tables-1.1", "tables")) %}
  <capability standardID="ivo://ivoa.net/std/VOSI#{{ standard }}">
    <interface role="std" xsi:type="vs:ParamHTTP"><accessURL use="full">{{ base_url }}/{{ path }}</accessURL></interface>
  </capability>
  {% endfor %}
  <capability standardID="ivo://ivoa.net/std/DALI#examples">
    <interface xsi:type="vr:WebBrowser"><accessURL use="full">{{ base_url }}/examples</accessURL></interface>
  </capability>
</vosi:capabilities>
