/* Bracketed paste, which libedit lacks: the terminal marks pasted text, and that goes into the line
 * as it is, so its new lines send nothing. */
#ifndef DUNLIN_CLI_RUN_PASTE_H
#define DUNLIN_CLI_RUN_PASTE_H

#include <histedit.h>

/* Call it after el_source, which may reset the keys. The marks stay on during answers too, since
 * the next message may be pasted then. */
void dn_paste_start(EditLine *editor);
void dn_paste_stop(void);

#endif
