"""Pure parsers and writers, one file a format. Text in, model out."""
