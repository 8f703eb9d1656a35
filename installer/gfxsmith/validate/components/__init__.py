"""Numerical checks of installed components, through the functions that their recipes bring."""
