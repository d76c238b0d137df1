"""From records to bytes on disk. Only this package knows protobuf or starts a thread."""
