//! Whole-cluster tests, and the harness that starts real clusters.
