"""The outside world: files, images, video, Kafka and the two stores."""
