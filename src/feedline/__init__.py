"""feedline"""
