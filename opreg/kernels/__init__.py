"""The built-in ops. Each file holds one op's spec, its arithmetic and its public function."""
