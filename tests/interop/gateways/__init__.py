"""Seeded requests for HBase's three gateways, and HBase's own gateways to send them to."""
