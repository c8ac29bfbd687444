"""Do generated clips look and move like real ones?"""
