"""One time step, one layer, or one block of a grid."""
