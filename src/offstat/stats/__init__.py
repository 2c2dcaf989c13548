"""Statistics on plain arrays that more than one method uses."""
