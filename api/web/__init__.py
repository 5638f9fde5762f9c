"""The web server behind `oddsky serve`: HTML pages, a JSON API and Virtual Observatory services."""
