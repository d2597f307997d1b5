# SPDX-License-Identifier: MIT
# QEMU with the NPU built in.

PACKAGES += dpkg-dev patch meson ninja-build python3-venv python3-setuptools libglib2.0-dev \
	libpixman-1-dev libfdt-dev libattr1-dev libcap-ng-dev zlib1g-dev seabios qemu-system-data

QEMU := $(B)/vm/qemu.stamp
$(eval $(call cached,qemu,qemu-device/qemu/build.sh,\
	$(wildcard $(addprefix qemu-device/qemu/,*.[ch] *.flags *.mak trace-events patches/* patches/*/*)) \
	qemu-device/model/include/npu_model.h firmware/include/npu_regs.h))
