// SPDX-License-Identifier: GPL-2.0-only
/* The unbound system workqueue is called system_dfl_wq. */
#include <linux/workqueue.h>

typeof(system_dfl_wq) probe;
