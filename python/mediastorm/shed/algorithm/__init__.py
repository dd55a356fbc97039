"""Best Feature First, after Bai, Wang and Zaniolo, "Load Shedding in Classifying Multi-Source Streaming Data"."""
