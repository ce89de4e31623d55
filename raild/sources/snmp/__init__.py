"""Switches by SNMP v2c and v3."""
