"""The routes of the HTML pages and of the JSON API."""
