"""The fault run: people at work, while deliveries, GitHub and the service's processes all misbehave.

The seed fixes what people do and the order of deliveries. Which call a fault meets also depends on timing.
"""
