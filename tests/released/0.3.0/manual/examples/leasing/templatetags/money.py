from django.template import Library

register = Library()


@register.filter
def money(cents: int) -> str:
    return f"{cents / 100:,.2f}"
