"""SQL on the view `runs` that answers "which run?" for a survey, detector, sample and preset.

The fragments take the parameters `survey`, `detector`, `sample` and `preset`. NULL matches any value.
"""

# A preset also matches the experiments that change its settings.
RUN_CONDITION = """is_current AND survey = coalesce(%(survey)s, survey)
    AND detector = coalesce(%(detector)s, detector) AND sample = coalesce(%(sample)s, sample)
    AND coalesce(%(preset)s, preset) IN (preset, split_part(preset, '+', 1))"""
# Order of preference: the exact preset, the headline, a run beside it, an unchanged preset, the latest.
RUN_PREFERENCE = """preset <> %(preset)s, is_headline DESC, is_beside_headline DESC,
    strpos(preset, '+') > 0, run_id DESC"""
