"""The requests that are sent to the WebHDFS of Basalt and of HDFS, and how answers compare."""
