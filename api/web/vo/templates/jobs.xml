<?xml version="1.0" encoding="UTF-8"?>
{# Clients are anonymous, so the list is empty: no client may see the jobs of another. #}
<jobs xmlns="http://www.ivoa.net/xml/UWS/v1.0" version="1.1"/>
