"""Exports an environment as an SBOM, and a project as a Dockerfile."""
