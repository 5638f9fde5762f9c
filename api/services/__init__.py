"""The operations behind `Catalogue`, the command line and the web server."""
