"""An investigation's result, for the API and for people."""
