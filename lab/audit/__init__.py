"""The audit: what the sagas claim, against what the participants' ledgers show.

`reading` fills the `tables`, and `rules` gives the verdict. A rule about a saga and its effects
goes in `effects`, one about a parent and its child in `children`, and one about domain events in
`events`.
"""
