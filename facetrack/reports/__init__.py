"""Figures on a whole archive, and the page that shows them."""
