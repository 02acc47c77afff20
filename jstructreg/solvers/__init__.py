"""FISTA on working sets, the two exact methods, and the certificate that judges them all."""
