"""A photo's local points, by which a part of it is found again inside another picture."""
