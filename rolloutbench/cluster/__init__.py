"""Where real workers run, in local processes or on Ray, and the wall clock that times them."""
