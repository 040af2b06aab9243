#include "base/floats.h"

fenv_t dn_floats_reset(void)
{
    fenv_t saved;
    fegetenv(&saved);
    fesetenv(FE_DFL_ENV);
    return saved;
}

void dn_floats_restore(const fenv_t *saved)
{
    fesetenv(saved);
}
