"""Examples that need no data, and leave their files in the home's `demo` folder."""
