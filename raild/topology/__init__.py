"""From what devices and the configuration say to the Fabric. Pure."""
