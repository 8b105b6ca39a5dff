"""From a public call, through a method's fit, to its result."""
