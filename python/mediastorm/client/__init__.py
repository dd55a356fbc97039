"""`mediastorm.open(URL)`: a server's collections, with the methods of local ones. It needs only NumPy and requests."""
