"""What the check scripts of recipes share. They import this package as `gfxsmith_checks`."""
