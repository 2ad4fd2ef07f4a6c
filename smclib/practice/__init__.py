"""For people with images of their own."""
