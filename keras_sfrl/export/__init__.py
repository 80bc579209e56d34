"""SavedModels that hold inference only, from a model on any back end."""
