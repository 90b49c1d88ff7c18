"""Small generated models, by the framework that makes them."""
