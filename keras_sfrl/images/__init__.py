"""Photos: folders and files, a pretrained backbone, and the cache of its vectors."""
