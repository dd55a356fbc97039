"""Neural models, each run by its makers' library. Those are extras, imported only when they are needed."""
