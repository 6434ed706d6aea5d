"""All that is stored: reports, manifests, options and the policy."""
