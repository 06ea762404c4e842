"""The router: one request, one governed call, one typed outcome."""
