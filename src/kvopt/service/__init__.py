"""The online service: gRPC, HTTP, registry, metrics and the KVCM subscriber."""
