"""Running a formula: what the backends' drivers for `expression` and `reduction` share."""
