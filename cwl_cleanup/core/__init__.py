"""The records, messages and rules that every process shares.

This folder imports only the standard library, and knows no runner and no operating system.
"""
