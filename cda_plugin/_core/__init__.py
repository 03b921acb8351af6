"""What everything else stands on: errors, tensor conversion, input checks, chunked scores and safe writes."""
