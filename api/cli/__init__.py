"""The `oddsky` command."""
