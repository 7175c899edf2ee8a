"""Prometheus and OpenTelemetry exporters."""
