"""Tool definitions, their schemas, and the one pipeline that every call goes through."""
