"""Downloads and unpacks source trees."""
