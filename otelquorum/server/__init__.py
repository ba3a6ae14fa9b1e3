"""The daemon process: builds its parts, opens its listeners, and stops them."""
